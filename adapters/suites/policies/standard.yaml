name: standard
suite: standard
description: The default. Nine answers in ten must be right, at a speed that a person will wait for.
valid_days: 30

categories:
  mechanical: &usual
    min_samples: 20
    max_failure_ratio: 1/10
    min_pass_ratio: 9/10
    max_startup_ms: 60000
    max_first_token_ms: 20000
    min_tokens_per_second: 5
    min_sustained_tokens_per_second: 4
    min_stable_context_tokens: 1500
    max_memory_pressure: 0.9
  implementation: &long
    <<: *usual
    min_stable_context_tokens: 3000
  architecture: *long
  security: *long
  data-sensitive:
    <<: *usual
    min_pass_ratio: 19/20
