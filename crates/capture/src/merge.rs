//! Several live sources as one.

use iotape_model::{Damage, Event, EventKind, Header, Nanos, Source, SourceError};

struct Input {
    source: Box<dyn Source>,
    next: Option<Event>,
    has_ended: bool,
}

/// The events of sources that share their time 0, in time order.
///
/// An event waits until every other source has passed its time, so each must tick often.
pub struct Merged {
    header: Header,
    inputs: Vec<Input>,
    lent: Option<Event>,
    ticked: Nanos,
}

impl Merged {
    /// The header is that of `first`, with the layers and devices of the others.
    pub fn new(first: Box<dyn Source>, others: Vec<Box<dyn Source>>) -> Merged {
        let mut header = first.header().clone();
        for other in others.iter().map(|other| other.header()) {
            header.layers.faults |= other.layers.faults;
            header.layers.lookups |= other.layers.lookups;
            header.layers.block |= other.layers.block;
            header.devices.extend(other.devices.iter().cloned());
        }
        let sources = std::iter::once(first).chain(others);
        let inputs = sources.map(|source| Input { source, next: None, has_ended: false }).collect();
        Merged { header, inputs, lent: None, ticked: Nanos::ZERO }
    }

    fn take_earliest(&mut self) -> Result<Option<Event>, SourceError> {
        for input in &mut self.inputs {
            if input.next.is_none() && !input.has_ended {
                input.next = input.source.next_event()?.cloned();
                input.has_ended = input.next.is_none();
            }
        }
        let waiting =
            self.inputs.iter_mut().map(|input| &mut input.next).filter(|next| next.is_some());
        Ok(waiting.min_by_key(|next| next.as_ref().map(|event| event.time)).and_then(Option::take))
    }
}

impl Source for Merged {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        loop {
            self.lent = self.take_earliest()?;
            match &self.lent {
                Some(Event { kind: EventKind::Tick, time, .. }) if *time <= self.ticked => continue,
                Some(Event { kind: EventKind::Tick, time, .. }) => self.ticked = *time,
                _ => {}
            }
            return Ok(self.lent.as_ref());
        }
    }

    fn damage(&self) -> Damage {
        let mut all = Damage::default();
        for damage in self.inputs.iter().map(|input| input.source.damage()) {
            all.unparsed += damage.unparsed;
            all.truncated |= damage.truncated;
            all.warnings.extend(damage.warnings);
            all.audit.extend(damage.audit);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotape_model::{Recorded, Tid};

    fn source(times: &[u64]) -> Box<dyn Source> {
        let event =
            |&time| Event { time: Nanos(time), tid: Tid(1), pid: None, kind: EventKind::Lost(1) };
        Box::new(Recorded::new(Header::default(), times.iter().map(event).collect()))
    }

    #[test]
    fn events_come_in_time_order_until_the_last_source_ends() {
        let others = vec![source(&[2, 3, 9]), source(&[]), source(&[5])];
        let mut merged = Merged::new(source(&[1, 4, 6]), others);
        let mut seen = Vec::new();
        while let Some(event) = merged.next_event().unwrap() {
            seen.push(event.time.0);
        }
        assert_eq!(seen, [1, 2, 3, 4, 5, 6, 9]);
    }
}
