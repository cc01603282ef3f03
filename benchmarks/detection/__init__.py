"""Detection at equal measured false alarms, beside the usual classifiers on the same rows."""
