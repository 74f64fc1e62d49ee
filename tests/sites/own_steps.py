from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin

import fedps


class Centre(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.feature_names_in_, self.n_features_in_ = X.columns.to_numpy(object), X.shape[1]
        self.mean_ = X.mean().to_numpy()
        return self

    def transform(self, X):
        return X - self.mean_


class Unregistered(Centre):
    pass


@fedps.fits(Centre, row_wise=True, by_column=True)
def fit_centre(unfitted, table):
    return {"mean_": (yield from table.moments()).mean}
