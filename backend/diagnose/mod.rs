//! From a table to incidents, objectives, headroom and comparisons. Pure rules.
