//! blktrace's binary files, and blkparse's default text.
//!
//! A file is a run of [`Record`]s, which a [`RecordReader`] gives as they are, for the old tools'
//! layouts. [`open`] puts them in time order and turns them into events. The other way, an
//! [`Encoder`] turns events into records, and a [`Writer`] stores those.

pub(crate) mod decode;
mod encode;
mod feed;
mod order;
mod reader;
mod record;
mod repeats;
mod set;
mod source;
#[cfg(test)]
mod tests;
mod text;
mod text_line;
mod window;
mod writer;

pub use decode::set_block_event;
pub use encode::{Encoder, categories_of};
pub use feed::{Feed, Next};
pub use order::Ordered;
pub use reader::RecordReader;
pub use record::{Payload, Record, action, category, extended, note};
pub(crate) use repeats::Repeats;
pub(crate) use set::member_name;
pub use set::{Set, first_member};
pub use source::{detect, open};
pub use text::{detect_text, open_text};
pub(crate) use text_line::categories;
pub(crate) use window::{FEW, Window};
pub use writer::Writer;
