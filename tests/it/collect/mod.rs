//! Scraping live targets, and the settings that describe them.
