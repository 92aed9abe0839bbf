"""The default classifier: a calibrated blend of a linear model and an ensemble of networks."""
