"""Another device in place of CUDA: the CPU to run a script, or meta to find mixed devices."""
