//! `iotape doctor`.

use crate::tape::unprivileged;
use iotape_testkit::{Case, Scratch, case};
use serde_json::Value;

pub fn cases() -> Vec<Case> {
    vec![
        case!(an_ordinary_user_is_told_the_cost_and_the_cure, Program("setpriv")),
        case!(root_is_told_that_bpf_works, Bpf),
    ]
}

fn check<'a>(diagnosis: &'a Value, id: &str) -> &'a Value {
    diagnosis["checks"].as_array().unwrap().iter().find(|check| check["id"] == id).expect(id)
}

fn an_ordinary_user_is_told_the_cost_and_the_cure() {
    let scratch = Scratch::new();
    let diagnosis = unprivileged(&scratch).args(["doctor", "--json"]).ok().json();
    assert_eq!(diagnosis["backend"], "ptrace");
    assert_eq!(check(&diagnosis, "privileges")["ok"], false);
    assert_eq!(check(&diagnosis, "hooks-functions")["ok"], Value::Null);
    for id in ["privileges", "btf", "lockdown", "ptrace-scope", "user-namespaces", "landlock"] {
        let check = check(&diagnosis, id);
        assert_eq!(check["cost"].is_string() && check["cure"].is_string(), check["ok"] == false);
    }
    let text = unprivileged(&scratch).arg("doctor").ok().stdout;
    assert!(text.contains("cure: run iotape with sudo") && text.contains("will use ptrace"));
}

fn root_is_told_that_bpf_works() {
    let diagnosis = Scratch::new().iotape(["doctor", "--json"]).ok().json();
    assert_eq!(diagnosis["backend"], "bpf");
    for id in ["hooks-calls", "hooks-block"] {
        assert_eq!(check(&diagnosis, id)["ok"], true, "{}", check(&diagnosis, id));
    }
}
