"""Write a TensorFlow graph as a SavedModel, or for runtimes that have fewer ops. Needs no Ray."""
