"""The solvers behind CCA, ICA, feature selection and MVU."""
