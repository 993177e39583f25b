"""The GPU targets: one set of tile programs for NVIDIA, AMD and Vulkan."""
