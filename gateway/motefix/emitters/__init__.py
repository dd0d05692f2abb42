"""Detection, localization and tracking of unidentified transmitters from the channel energy that anchors sample.

`detector` is the entry point, and runs one `channel` monitor for each channel. That averages the samples
(`sample_window`), relates them to each receiver's noise (`noise_floor`, `measurements`), estimates the set of emitters
(`estimation`: `likelihood`, `smc_sampler`, `extraction`) and follows them over time (`tracking`).

`sensing_matrix` predicts an emitter's signals from the calibration, with the corrections that `adaptation` learns.
`count_prior` carries evidence of the count from scene to scene, and `sensor_selection` chooses the anchors to sample.
"""
