//! Internal to iotape: writes operations for other tools.
