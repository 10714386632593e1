//! Internal to iotape: the HTML page and static plots.
