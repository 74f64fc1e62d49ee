"""All that rests on scikit-learn's private names, or on its version."""
