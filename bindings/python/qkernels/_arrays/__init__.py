"""The caller's arrays, from any framework: views, DLPack, streams and transfers."""
