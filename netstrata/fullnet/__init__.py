"""The whole-network discrete-event simulator. It shares its kernels with the virtual channels."""
