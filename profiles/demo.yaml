# The default: every model on two cores in minutes.
synthesize.cases: 240
