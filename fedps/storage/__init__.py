"""The saved format of estimators, and files that a crash never leaves half written."""
