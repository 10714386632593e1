//! What the fuzz targets share: any input ends in events or in an error that is safe to print.

use iotape_formats::{Error, Input, Reader};
use iotape_model::{Bytes, PathMap};
use iotape_transform::path_rules::{self, Syntax};

/// Reads `data` to its end with `open`.
pub fn read(data: &[u8], open: fn(Input) -> Result<Reader, Error>) {
    let mut source =
        match Input::stream("input", std::io::Cursor::new(data.to_vec())).and_then(open) {
            Ok(source) => source,
            Err(error) => return assert_printable(&error.to_string()),
        };
    loop {
        match source.next_event() {
            Ok(Some(_)) => {}
            Ok(None) => break,
            Err(error) => break assert_printable(&error.to_string()),
        }
    }
    source.damage().messages().for_each(|message| assert_printable(&message));
}

/// Tells the format from the content, as the commands do.
pub fn any_format(input: Input) -> Result<Reader, Error> {
    Ok(iotape_formats::from_input(input)?.source)
}

/// Reads `data` as rules with `parse`, and applies them.
pub fn rules(
    data: &[u8],
    parse: fn(&mut PathMap, &Bytes, &[u8], Syntax) -> Result<(), path_rules::Error>,
) {
    for syntax in [Syntax::Native, Syntax::Ioreplay] {
        let mut map = PathMap::default();
        if let Err(error) = parse(&mut map, &"input".into(), data, syntax) {
            assert_printable(&error.to_string());
        }
        assert!(map.apply(b"/data/a.db").is_none_or(|path| path.starts_with(b"/")));
    }
}

fn assert_printable(message: &str) {
    assert!(!message.contains(char::is_control), "{message:?}");
}
