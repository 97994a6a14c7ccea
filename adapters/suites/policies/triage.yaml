name: triage
suite: triage
description: A small example, short enough for a demo. Three answers in four must be right.
valid_days: 30

benchmark:
  cold_starts: 2
  sustained_rounds: 2
  sustained_tokens: 96
  recall_tokens: [512, 2048]
  recall_trials: 1
  timeout_ms: 60000
  recall_timeout_ms: 120000
  max_total_ms: 900000

categories:
  mechanical: &usual
    min_samples: 36
    max_failure_ratio: 1/10
    min_pass_ratio: 3/4
    max_startup_ms: 60000
    max_first_token_ms: 10000
    min_tokens_per_second: 5
    min_sustained_tokens_per_second: 4
    min_stable_context_tokens: 256
    max_memory_pressure: 0.9
  implementation:
    <<: *usual
    min_samples: 5
