//! Notes on the charts.
