//! Prices, cost, usage by client, and the views of the whole fleet.

mod efficiency;
mod fixture;
mod fleet;
mod gateway;
mod month;
mod prices;
mod summary;
mod terminal;
