"""This package compiles one set of tile programs for NVIDIA, AMD and Vulkan GPUs."""
