"""Tables about DeepSpeed, torch and CUDA. They explain a failure and choose a fix; they never overrule a probe."""
