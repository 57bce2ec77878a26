//! What is measured, and the values that measurements take. No I/O.

mod catalogue;
mod endpoint_roles;
mod facts;
mod frame;
mod gateway;
mod interval;
mod period;
mod pod;
mod ports;
mod request;
mod serving_role;
mod settings;
mod time;
mod value;

pub use catalogue::{Across, Kind, Part, Signal};
pub use endpoint_roles::EndpointRoles;
pub use facts::{Facts, Failure, GpuFacts, Role};
pub use frame::{Extent, Frame, Group, Read, Split};
pub use gateway::{
    GatewayCounter, GatewayMeasure, GatewayReading, gateway_client, gateway_model, gateway_model_names,
    gateway_team,
};
pub use interval::{Interval, Label, SeriesKey};
pub use period::{is_gap, is_next_scrape};
pub use pod::{ContainerExit, PodStatus, PodTrouble, Revision};
pub use ports::{Append, EndpointId, History, Origin, Registration, Sink, TargetId, Unavailable};
pub use request::{Outcome, RequestId, RequestRecord, Source};
pub use serving_role::{RoleFacts, ServingRole, Workload};
pub use settings::{EngineSettings, SettingChange, SettingValues};
pub use time::{Millis, TimeRange, UnixMs};
pub use value::{Bucket, CounterDelta, GaugeStats, Histogram, Value};
