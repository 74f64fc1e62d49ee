"""One module per family of estimators; each turns statistics into fitted parameters. Internal."""
