"""Hugging Face model folders: their files, and one module for each way to store a layer."""
