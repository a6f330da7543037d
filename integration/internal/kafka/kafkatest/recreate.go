package kafkatest

import "fmt"

// Recreate deletes a topic that holds records and creates it again.
//
// The controller answers both requests, and a broker learns of them later. Until
// then it acknowledges writes to the old log, so Recreate waits for an empty one.
func (c *Client) Recreate(topic string, partitions int32) {
	c.t.Helper()
	if _, err := c.Admin.DeleteTopic(c.t.Context(), topic); err != nil {
		c.t.Fatalf("deleting topic %s: %v", topic, err)
	}
	c.CreateTopic(topic, partitions, nil)
	Await(c.t, func() error {
		for partition, end := range c.Ends(topic) {
			if end > 0 {
				return fmt.Errorf("the broker still has the old log of %s/%d, which ends at %d", topic, partition, end)
			}
		}
		return nil
	})
}
