# Temporal's dynamic configuration. The default poll rate delays the dispatch of each activity.
history.transferProcessorMaxPollRPS:
  - value: 1000
