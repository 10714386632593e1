//! The manual and the help: their commands work, and their links lead somewhere.

use iotape_testkit::{Case, Need, Scratch, SlowDisk, case, checkout, iotape_path};
use std::fs;
use std::path::PathBuf;

fn main() -> std::process::ExitCode {
    let cases = [
        case!(the_manuals_scripts_run, Program("git")),
        case!(every_command_in_the_manual_and_the_help_has_known_flags),
        case!(every_link_and_page_is_there),
        case!(man_pages_and_completions_cover_every_command),
        case!(links_are_made_once_and_overwrite_nothing),
    ];
    let programs = ["fio", "sqlite3", "strace"].map(Need::Program);
    let needs = [&SlowDisk::NEEDS[..], &[Need::Bpf], &programs].concat();
    let guides = pages_in("docs/guides").map(|(path, text)| {
        let name = format!("manual::the_guide_runs::{}", path.file_stem().unwrap().display());
        Case::new(name, &needs, move || the_guide_runs(&text))
    });
    iotape_testkit::main(cases.into_iter().chain(guides))
}

fn pages_in(directory: &str) -> impl Iterator<Item = (PathBuf, String)> {
    let paths = fs::read_dir(checkout(directory)).unwrap().map(|entry| entry.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

fn pages() -> Vec<(PathBuf, String)> {
    ["", "docs", "docs/guides"].into_iter().flat_map(pages_in).collect()
}

/// Each fenced block's language and text.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'))
}

fn commands(scratch: &Scratch) -> Vec<String> {
    let help = scratch.iotape(["--help"]).ok().stdout;
    let list =
        help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    let names = list.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !matches!(*name, "" | "help")).map(String::from).collect()
}

/// A page's `sh` blocks in order, with this build first in the `PATH`.
fn script_of(page: &str) -> String {
    let lines = blocks(page).filter(|(language, _)| *language == "sh").map(|(_, lines)| lines);
    let script = String::from_iter(lines).replace("cargo run --release --", "iotape");
    assert!(script.contains("iotape "), "{page}");
    format!("PATH={}:$PATH\n{script}", iotape_path().parent().unwrap().display())
}

/// These run in a small repository. The blocks of the other reference pages need a user's own
/// program or device.
fn the_manuals_scripts_run() {
    for page in ["README.md", "docs/sharing.md"] {
        let script = script_of(&fs::read_to_string(checkout(page)).unwrap());
        // On the host a test traces no disk but its own.
        let script =
            script.replace(" profile ", " profile --without block ").replace("tools/test", ":");
        Scratch::new()
            .shell(&format!("git init -q; seq 999 > notes; git add notes\n{script}"))
            .ok();
    }
}

fn the_guide_runs(page: &str) {
    let disk = SlowDisk::new(&["--latency", "1000", "--mib", "125"]);
    let own_disk = format!("--device {}", disk.device);
    let script = script_of(page).replace("--with block", &own_disk);
    let script = script.replace(" profile ", &format!(" profile {own_disk} "));
    Scratch::new().shell(&script).current_dir(&disk.directory).ok();
}

fn every_command_in_the_manual_and_the_help_has_known_flags() {
    let scratch = Scratch::new();
    let commands = commands(&scratch);
    let mut examples: Vec<String> =
        pages().iter().flat_map(|(_, page)| blocks(page).map(|(_, lines)| lines.into())).collect();
    for command in &commands {
        let help = scratch.iotape([command, "--help"]).ok().stdout;
        examples.push(
            help.split_once("\nExample")
                .unwrap_or_else(|| panic!("{command} has no example"))
                .1
                .into(),
        );
    }
    let mut checked = 0;
    for line in examples.iter().flat_map(|lines| lines.lines()) {
        let line = line.trim_start_matches(['$', ' ']).trim_start_matches("sudo ");
        let Some(words) = line.strip_prefix("iotape ").filter(|words| !words.ends_with('\\'))
        else {
            continue;
        };
        // This one would hand --help to its program.
        if words.starts_with("ioprofiler-trace") {
            continue;
        }
        // The parser reads every flag before it gets to --help, and then runs nothing.
        let flags = before_the_shells_part(words);
        scratch.shell(&format!("set +u -f; \"$IOTAPE\" {flags} --help")).ok();
        checked += 1;
    }
    assert!(checked > commands.len());
}

/// A command line up to its `--`, or to the first pipe, redirection or comment outside quotes.
fn before_the_shells_part(line: &str) -> &str {
    let is_end = |&at: &usize| {
        let starts = |end| line[at..].starts_with(end);
        line[..at].matches(['\'', '"']).count().is_multiple_of(2)
            && [" -- ", " | ", " > ", " #", " &", ";"].into_iter().any(starts)
    };
    &line[..line.char_indices().map(|(at, _)| at).find(is_end).unwrap_or(line.len())]
}

fn every_link_and_page_is_there() {
    let readme = fs::read_to_string(checkout("README.md")).unwrap();
    for (path, page) in pages() {
        for link in page.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next()) {
            assert!(
                link.starts_with("https://") || path.with_file_name(link).exists(),
                "{}: {link}",
                path.display()
            );
        }
        let name = path.strip_prefix(checkout("")).unwrap().display().to_string();
        assert!(
            name == "README.md" || readme.contains(&format!("({name})")),
            "the README does not list {name}"
        );
    }
}

fn man_pages_and_completions_cover_every_command() {
    let scratch = Scratch::new();
    scratch.iotape(["manual", "share"]).ok();
    for command in commands(&scratch) {
        let page =
            fs::read_to_string(scratch.join(format!("share/man/man1/iotape-{command}.1"))).unwrap();
        assert!(page.contains("Example"), "{command}");
    }
    let complete = "set +u; . share/bash-completion/completions/iotape; COMP_WORDS=(iotape replay --tim) COMP_CWORD=2
        _iotape iotape --tim replay; echo \"${COMPREPLY[@]}\"";
    assert_eq!(scratch.shell(complete).ok().stdout, "--timing\n");
}

fn links_are_made_once_and_overwrite_nothing() {
    let scratch = Scratch::new();
    assert_eq!(scratch.iotape(["install-links", "fresh"]).ok().stdout.lines().count(), 14);
    assert_eq!(scratch.iotape(["install-links", "fresh"]).ok().stdout, "");
    let theirs = scratch.write("taken/btt", "the real one");
    assert!(
        scratch.iotape(["install-links", "taken"]).exits(1).stderr.contains("taken/btt exists")
    );
    assert_eq!(fs::read(theirs).unwrap(), b"the real one");
    assert!(
        scratch
            .run(scratch.join("taken/dcstat"))
            .arg("--help")
            .ok()
            .stdout
            .contains("iotape dcstat")
    );
}
