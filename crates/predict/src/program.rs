//! A trace, ready to be simulated on any disks.

use crate::block::RequestList;
use crate::demand::Demand;
use crate::disk::FileSystem;
use crate::records::Records;
use foldhash::HashMap;
use iotape_model::{Bytes, Nanos};
use iotape_resolve::Data;
use iotape_workload::{Graph, Inference};

/// Where the model has its requests from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// The trace has block requests.
    Block,
    /// They are modelled from its calls.
    Calls,
}

/// What a [`Survey`](crate::Survey) makes of a trace.
pub struct Program {
    /// The paths that it acts on, or the devices of a block trace.
    pub(crate) names: Vec<Bytes>,
    /// How long it took in the recording.
    pub recorded: Nanos,
    /// Where the model has its requests from.
    pub basis: Basis,
    pub(crate) work: Work,
}

impl Program {
    /// Whether the trace has calls, and not only block requests.
    pub fn has_calls(&self) -> bool {
        matches!(self.work, Work::Calls(_))
    }

    /// The paths that it acts on, or the devices of a block trace.
    pub fn paths(&self) -> impl Iterator<Item = &Bytes> {
        self.names.iter().filter(|name| !name.is_empty())
    }

    /// Whether this is a device that passes its requests on to another of the trace's.
    pub fn is_stacked(&self, device: &Bytes) -> bool {
        let Work::Requests(list) = &self.work else { return false };
        self.names.iter().zip(&list.is_stacked).any(|(name, &is)| is && name == device)
    }

    /// The names of the patterns in which its threads work together.
    pub fn patterns(&self) -> &[&'static str] {
        if let Work::Calls(calls) = &self.work { &calls.inference.found } else { &[] }
    }

    /// The file of which the trace leaves open whether threads share its syncs or take turns.
    pub fn open_file(&self) -> Option<&Bytes> {
        let Work::Calls(calls) = &self.work else { return None };
        calls.inference.open_file.as_ref()
    }

    /// Whether it fetched data through mappings, whose later uses make no fault and so are unseen.
    pub fn has_mapped_reads(&self) -> bool {
        matches!(&self.work, Work::Calls(calls) if calls.has_mapped_reads)
    }
}

pub(crate) enum Work {
    Calls(Box<Calls>),
    Requests(RequestList),
}

pub(crate) struct Calls {
    pub graph: Graph,
    /// How its threads would work together on other storage.
    pub inference: Inference,
    /// Whether its think time holds a tracer's delays.
    pub is_rough: bool,
    pub demands: Records<Demand>,
    /// The files that were there before the trace.
    pub starting: HashMap<u32, Data>,
    /// By name, whether it was on tmpfs.
    pub is_in_memory: Vec<bool>,
    /// By name, the file system that stands for the one that it was on, if it was written or synced.
    pub file_systems: Vec<Option<FileSystem>>,
    pub cpus: Option<u32>,
    pub is_attached: bool,
    /// The pages that were read from the cache and had been there since before the trace.
    pub warm_pages: u64,
    /// Whether the trace leaves it to the model what some read fetched.
    pub has_unobserved_reads: bool,
    pub has_mapped_reads: bool,
}
