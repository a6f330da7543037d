// Package chaos runs groups of consumer processes on real Apache Kafka, breaks
// them, and judges what their handlers did. Its tests need the build tag
// integration. They run one short round of each fault on one broker, or with
// the flag -full every fault on three. See docs/fault-runs.md.
package chaos
