//! Prices, cost, usage by client, and the views of the whole fleet.

mod fixture;
mod fleet;
mod month;
mod prices;
mod terminal;
mod summary;
mod efficiency;
