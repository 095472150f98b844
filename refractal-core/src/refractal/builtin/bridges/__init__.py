"""Other projects' benchmarks and policy servers, as adapters, policies and protocols."""
