"""Importing a family registers its estimators, and the queries that clients will answer."""
# ruff: noqa: F401

import fedps.models.kmeans
import fedps.models.logistic
import fedps.models.mlp
import fedps.models.regression
import fedps.preprocessors.binning
import fedps.preprocessors.composite
import fedps.preprocessors.encoders
import fedps.preprocessors.function
import fedps.preprocessors.imputers.iterative
import fedps.preprocessors.imputers.knn
import fedps.preprocessors.imputers.simple
import fedps.preprocessors.labels
import fedps.preprocessors.pca
import fedps.preprocessors.power
import fedps.preprocessors.quantile
import fedps.preprocessors.scalers
import fedps.preprocessors.spline
import fedps.preprocessors.standard
import fedps.preprocessors.stateless
import fedps.preprocessors.target
import fedps.preprocessors.union
import fedps.preprocessors.univariate
import fedps.preprocessors.variance
