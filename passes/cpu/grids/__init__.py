"""The speed passes that look at whole nests of loops over a grid."""
