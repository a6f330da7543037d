package kafkatest

import "fmt"

// Recreate deletes a topic that holds records and creates it again, with one partition.
//
// The controller answers both requests, and a broker learns of them later. Until
// then it acknowledges writes to the old log, so Recreate waits for an empty one.
func (c *Client) Recreate(topic string) {
	c.t.Helper()
	if _, err := c.Admin.DeleteTopic(c.t.Context(), topic); err != nil {
		c.t.Fatalf("deleting topic %s: %v", topic, err)
	}
	c.CreateTopic(topic, 1, nil)
	Await(c.t, func() error {
		if end := c.Ends(topic)[0]; end > 0 {
			return fmt.Errorf("the broker still has the old log of %s, which ends at %d", topic, end)
		}
		return nil
	})
}
