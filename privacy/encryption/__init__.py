"""Sums under homomorphic encryption, Paillier or BFV, which a key holder decrypts."""
