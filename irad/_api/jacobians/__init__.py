"""Whole Jacobians and Hessians, dense and sparse, from batches of forward and reverse sweeps."""
