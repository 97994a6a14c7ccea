# placet route examples/route.yaml
#
# A laptop on battery. Both local models are free, yet the cloud wins: the large one takes too much
# energy, and this policy puts reliability before money.
at: 2030-03-01

policy: {display_scale: 4}

routing:
  thresholds: {max_energy_mwh: 40}
  order: [lower-failure-probability, lower-expected-money]

evidence:
  - {candidate: laptop/small, energy_mwh: 12.5, device_pressure: 0.3, valid_until: 2030-03-02}
  - {candidate: laptop/large, energy_mwh: 95, device_pressure: 0.9, valid_until: 2030-03-02}

candidates:
  - &local
    id: laptop/small
    runtime: local
    context_tokens: 8192
    max_output_tokens: 1024
    privacy: {boundary: local-device, training_use: none, retention_days: 0}
    valid_until: 2030-03-02
    prices:
      currency: USD
      valid_until: 2030-03-02
      rates: {input-token: {amount: 0}, output-token: {amount: 0}}
  - <<: *local
    id: laptop/large
  - id: northwind/mini
    runtime: cloud
    context_tokens: 128000
    max_output_tokens: 4000
    privacy: {boundary: provider-managed, training_use: none, retention_days: 30}
    valid_until: 2030-04-01
    prices:
      currency: USD
      valid_until: 2030-04-01
      rates:
        input-token: {amount: 0.40, per: 1000000}
        output-token: {amount: 1.60, per: 1000000}

proposals:
  - id: small
    root: answer
    nodes:
      - &call
        id: answer
        role: primary
        candidate: laptop/small
        usage: {input-token: 3000, output-token: 500}
        valid_until: 2030-03-02
        outcomes:
          - {code: success, probability: 0.85}
          - {code: validation-failed, probability: 0.15}
  - id: large
    root: answer
    nodes:
      - <<: *call
        candidate: laptop/large
        outcomes:
          - {code: success, probability: 0.99}
          - {code: validation-failed, probability: 0.01}
  - id: cloud
    root: answer
    nodes:
      - <<: *call
        candidate: northwind/mini
        outcomes:
          - {code: success, probability: 0.98}
          - {code: candidate-unavailable, probability: 0.02}
