"""The passes from a simplified graph to kernel calls and buffers, which all back ends use."""
