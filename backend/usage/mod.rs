//! Prices, what measured time costs, and how use and cost are divided and reported. No I/O.

mod clients;
mod cost;
mod currency;
mod figures;
pub mod findings;
mod omissions;
mod price;
mod question;
mod report;

pub use clients::ClientTotals;
pub use cost::{Costs, OUTPUT_WEIGHT, SharedGpu, Tariff, Usage, weighted_tokens};
pub use currency::Currency;
pub use figures::Figures;
pub use omissions::{OMISSIONS, omissions};
pub use price::{ApiPrices, Price, PriceList, Rate, TypedAmount};
pub use question::{By, Calendar, Cell, Slot, Step, UsageParams, UsageQuery};
pub use report::{EndpointUsage, KeyTotal, RowKey, UsageReport};
