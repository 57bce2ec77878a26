//! inferscope beside Prometheus and VictoriaMetrics, on the same input in the same run.

fn main() {}
