"""CoGR-MoE beside its baselines and ablations, over several seeds."""
