//! Internal to iotape: statistics, findings, comparison and rules.
