//! Scrapes a simulation without waiting, through the same dialects and sink as a live target.

use std::sync::Arc;

use anyhow::Result;

use super::clients::Recorder;
use super::render::Target;
use super::simulation::Simulation;
use crate::dialect::{Observation, Problem, ReadOptions, Response, Tracker};
use crate::signal::{Append, EndpointId, Millis, Origin, Sink, TargetId, TimeRange, UnixMs};

/// This many scrapes of one target are handed to the sink together.
const SCRAPES_PER_APPEND: usize = 240;

pub struct Feed {
    sink: Arc<dyn Sink>,
    simulation: Simulation,
    targets: Vec<Followed>,
    recorder: Option<Arc<Recorder>>,
}

struct Followed {
    target: Target,
    id: TargetId,
    endpoint: EndpointId,
    name: String,
    tracker: Tracker,
}

impl Feed {
    /// Each target's first scrape is a baseline, whatever the sink holds of an earlier simulation.
    pub async fn new(
        sink: Arc<dyn Sink>,
        endpoint: &str,
        simulation: Simulation,
        origin: Origin,
    ) -> Result<Self> {
        let mut targets = Vec::new();
        for (name, target) in simulation.targets() {
            let registration = sink.register(endpoint, &name, &name, origin).await?;
            let tracker = Tracker::new(ReadOptions::default(), None, registration.facts);
            targets.push(Followed {
                target,
                id: registration.target,
                endpoint: registration.endpoint,
                name,
                tracker,
            });
        }
        Ok(Self { sink, simulation, targets, recorder: None })
    }

    /// Also stores a record of each request that ends from now on.
    pub(super) fn record_with(&mut self, recorder: Arc<Recorder>) {
        recorder.record(&mut self.simulation);
        self.recorder = Some(recorder);
    }

    pub(super) fn recorder(&self) -> Option<Arc<Recorder>> {
        self.recorder.clone()
    }

    pub fn simulation(&self) -> &Simulation {
        &self.simulation
    }

    pub fn into_simulation(self) -> Simulation {
        self.simulation
    }

    /// Scrapes every target at the start of the range, and then at this interval.
    pub fn run(&mut self, range: TimeRange, interval: Millis) {
        let moments = (0..).map(|turn| range.from + interval * turn).take_while(|at| *at < range.to);
        self.scrape_at(&moments.collect::<Vec<_>>());
    }

    pub fn scrape_at(&mut self, moments: &[UnixMs]) {
        for moments in moments.chunks(SCRAPES_PER_APPEND) {
            let empty = |one: &Followed| Append {
                target: one.id,
                intervals: Vec::new(),
                checkpoint: None,
                facts: None,
            };
            let mut appends: Vec<Append> = self.targets.iter().map(empty).collect();
            for at in moments {
                for (followed, append) in self.targets.iter_mut().zip(&mut appends) {
                    for observation in followed.scrape(&mut self.simulation, *at) {
                        append.intervals.extend(observation.intervals);
                        append.facts = observation.facts.or(append.facts.take());
                    }
                }
            }
            for (followed, append) in self.targets.iter_mut().zip(appends) {
                self.sink.record_requests(
                    followed.endpoint,
                    &followed.name,
                    followed.tracker.take_requests(),
                );
                self.sink.append(Append { checkpoint: Some(followed.tracker.checkpoint()), ..append });
            }
            if let Some(recorder) = &self.recorder {
                recorder.record(&mut self.simulation);
            }
        }
    }
}

impl Followed {
    fn scrape(&mut self, simulation: &mut Simulation, at: UnixMs) -> Vec<Observation> {
        let replies = match simulation.scrape(self.target, at) {
            Ok(replies) => replies,
            Err(failure) => {
                let problem =
                    Problem { failure, message: "the simulated replica does not answer".to_owned() };
                return vec![self.tracker.observe_failure(at, problem)];
            }
        };
        let several_routes = replies.len() > 1;
        let responses = replies.iter().map(|reply| Response {
            at,
            status: 200,
            content_type: reply.content_type,
            body: reply.body.as_bytes(),
            path: several_routes.then_some(reply.path),
            process_start: None,
        });
        responses.map(|response| self.tracker.observe(&response)).collect()
    }
}
