package parallel_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/sluice/sluice/parallel"
)

// addPartition gives the topic a third partition, and writes five records to it at once.
func (k *cluster) addPartition() {
	k.t.Helper()
	added, err := k.admin.UpdatePartitions(k.t.Context(), 3, topic)
	must(k.t, err)
	must(k.t, added.Error())
	must(k.t, k.newClient().ProduceSync(k.t.Context(), keyed(2, 5, 5)...).FirstErr())
}

func TestAnAddedPartitionIsReadSoonAndFromItsStart(t *testing.T) {
	forEachProtocolOnFakeTime(t, 2, func(t *testing.T, k *cluster, protocol groupProtocol) {
		p := newPuppet(t, holdNone)
		k.fill(2, 5, 5)
		k.start(parallel.Config{CommitInterval: time.Second, Handler: p.handle}, protocol.option, startAtEnd)
		k.awaitCommit(1, 5)
		time.Sleep(2 * time.Second)
		k.addPartition()
		time.Sleep(40 * time.Second)
		p.wantRan(2, offsetsIn(0, 5)...)
		p.wantRan(1)
	})
}

func TestAPartitionThatWasAddedWhileTheGroupWasDownIsReadFromItsStart(t *testing.T) {
	for name, start := range map[string]kgo.Offset{
		"end": kgo.NewOffset().AtEnd(), "exact": kgo.NewOffset().At(3), "commit": kgo.NewOffset().AtCommitted(),
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 2, func(t *testing.T, k *cluster) {
				p := newPuppet(t, holdNone)
				k.plantCommit(0, 0, "")
				k.plantCommit(1, 0, "")
				k.addPartition()
				k.start(parallel.Config{Handler: p.handle}, kgo.ConsumeStartOffset(start))
				k.awaitCommit(2, 5)
				p.wantRan(2, offsetsIn(0, 5)...)
			})
		})
	}
}

func TestAMemberOfANewGroupStartsAtTheEndAlthoughAnotherHasCommittedFirst(t *testing.T) {
	for name, opts := range map[string][]kgo.Opt{"by name": {startAtEnd}, "by pattern": {startAtEnd, kgo.ConsumeRegex()}} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 2, func(t *testing.T, k *cluster) {
				p := newPuppet(t, holdNone)
				k.fill(2, 5, 5)
				joining, release := k.holdRequest(kmsg.JoinGroup)
				k.start(parallel.Config{Handler: p.handle}, opts...)
				receive(t, "the join", joining)
				time.Sleep(time.Second)
				k.plantCommit(0, 5, "")
				release()
				k.awaitCommit(1, 5)
				p.wantRan(1)
			})
		})
	}
}

func TestATopicThatComesBackUnderAPatternIsReadFromItsStart(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		k.addTopics("orders-eu")
		m := k.start(parallel.Config{Topics: []string{"^orders(-eu)?$"}, Handler: handleNothing},
			kgo.ConsumeRegex(), kgo.DisableFetchSessions(), startAtEnd)
		m.awaitOwned(2)
		must(t, k.DeleteTopic("orders-eu"))
		m.awaitOwned(1)
		time.Sleep(10 * time.Second)
		k.addTopics("orders-eu")
		k.produce(&kgo.Record{Topic: "orders-eu"})
		m.awaitFinished(1)
		must(t, m.stop())
	})
}

func TestAPatternThatMatchesIsNeverReported(t *testing.T) {
	forEachProtocolOnFakeTime(t, 1, func(t *testing.T, k *cluster, protocol groupProtocol) {
		// A large cluster takes its time to list all topics.
		listed := time.Now().Add(700 * time.Millisecond)
		k.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			if k.KeepControl(); req.(*kmsg.MetadataRequest).Topics == nil && time.Now().Before(listed) {
				k.SleepControl(func() { time.Sleep(time.Until(listed)) })
			}
			return nil, nil, false
		})
		m := k.start(parallel.Config{Topics: []string{"^orders$"}, Handler: handleNothing}, kgo.ConsumeRegex(), protocol.option)
		time.Sleep(5 * time.Second)
		m.awaitOwned(1)
		wantSame(t, "warnings", m.linesWith("no topic matches"))
	})
}

// commitAgain stores a commit with all its fields, as if it had outlived its topic.
func (k *cluster) commitAgain(stored kadm.Offset) {
	k.t.Helper()
	var offsets kadm.Offsets
	offsets.Add(stored)
	must(k.t, k.admin.CommitAllOffsets(k.t.Context(), group, offsets))
}

func TestAMirroredTopicGoesOnFromItsCommit(t *testing.T) {
	for name, c := range map[string]struct {
		holes         []int64
		copied, from  int64
		transactional bool
		logged        string
	}{
		"no set":                    {nil, 20, 10, false, "copied with its topic"},
		"no set, with transactions": {nil, 20, 10, true, "copied with its topic"},
		"a set":                     {[]int64{3}, 20, 3, false, "discarded"},
		"a log short of the commit": {nil, 8, 0, false, "past the end"},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				p := newPuppet(t, holdNone)
				k.produce(keyed(0, 10, 10)...)
				metadata := k.leaveHoles(int64(10-len(c.holes)), c.holes...)
				at := k.committed(0).At
				k.recreateTopic(int(c.copied))
				k.plantCommit(0, at, metadata) // without an epoch, as MirrorMaker does
				cfg := parallel.Config{Handler: p.handle}
				if c.transactional {
					cfg = exactlyOnce(p.handle)
				}
				m := k.start(cfg)
				k.awaitCommit(0, c.copied)
				p.wantRan(0, offsetsIn(c.from, c.copied)...)
				m.awaitLine(c.logged)
			})
		})
	}
}

func TestTheCommitOfAStartIsNotTakenForAMirroredOne(t *testing.T) {
	for name, prepare := range map[string]func(*cluster){
		"a new group":      func(*cluster) {},
		"an offset reset":  func(k *cluster) { k.plantCommit(0, 10, "") },
		"records expiring": func(k *cluster) { k.plantCommit(0, 2, ""); must(k.t, k.DeleteRecords(topic, 0, 10)) },
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				p := newPuppet(t, holdNone)
				k.produce(keyed(0, 10, 10)...)
				prepare(k)
				m := k.start(smallestConfig(), startAtEnd)
				m.awaitOwned(1)
				k.awaitCommit(0, 10)
				must(t, m.stop())
				stale := k.committed(0)
				k.recreateTopic(20)
				k.commitAgain(stale)
				k.start(parallel.Config{Handler: p.handle}, startAtEnd)
				k.awaitCommit(0, 20)
				p.wantRan(0, offsetsIn(0, 20)...)
			})
		})
	}
}

// answerWithoutEpochs makes the topic answer as one in message format 1 does, whose
// partitions hold end records each. Members need kgo.DisableFetchSessions.
func (k *cluster) answerWithoutEpochs(end int64) {
	script := func(key kmsg.Key, answer func(kmsg.Request) kmsg.Response) {
		k.ControlKey(key.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
			k.KeepControl()
			resp := answer(req)
			return resp, nil, resp != nil
		})
	}
	script(kmsg.Fetch, func(r kmsg.Request) kmsg.Response {
		req := r.(*kmsg.FetchRequest)
		if len(req.Topics) != 1 || req.Topics[0].Partitions[0].FetchOffset >= end || req.SessionEpoch != -1 {
			return nil
		}
		resp, t := req.ResponseKind().(*kmsg.FetchResponse), req.Topics[0]
		p := kmsg.NewFetchResponseTopicPartition()
		p.HighWatermark, p.LastStableOffset, p.LogStartOffset = end, end, 0
		for offset := t.Partitions[0].FetchOffset; offset < end; offset++ {
			p.RecordBatches = append(p.RecordBatches, encodedBatch(offset, -1)...)
		}
		resp.Topics = []kmsg.FetchResponseTopic{{Topic: t.Topic, TopicID: t.TopicID, Partitions: []kmsg.FetchResponseTopicPartition{p}}}
		return resp
	})
	script(kmsg.ListOffsets, func(r kmsg.Request) kmsg.Response {
		req := r.(*kmsg.ListOffsetsRequest)
		if req.Topics[0].Topic != topic {
			return nil
		}
		resp, p := req.ResponseKind().(*kmsg.ListOffsetsResponse), kmsg.NewListOffsetsResponseTopicPartition()
		if p.Offset = 0; req.Topics[0].Partitions[0].Timestamp == -1 {
			p.Offset = end
		}
		resp.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: topic, Partitions: []kmsg.ListOffsetsResponseTopicPartition{p}}}
		return resp
	})
	k.answerEpochEnds(func(int32) (int32, int64) { return -1, -1 })
}

// answerEpochEnds answers for partition 0 where an epoch ends.
func (k *cluster) answerEpochEnds(answer func(asked int32) (epoch int32, end int64)) {
	k.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		req := r.(*kmsg.OffsetForLeaderEpochRequest)
		resp := req.ResponseKind().(*kmsg.OffsetForLeaderEpochResponse)
		epoch, end := answer(req.Topics[0].Partitions[0].LeaderEpoch)
		resp.Topics = []kmsg.OffsetForLeaderEpochResponseTopic{{
			Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochResponseTopicPartition{{LeaderEpoch: epoch, EndOffset: end}},
		}}
		return resp, nil, true
	})
}

func TestABrokerThatCannotCheckASetRunsAndLosesNothing(t *testing.T) {
	lacksRequest := speaking(map[kmsg.Key]int16{kmsg.OffsetForLeaderEpoch: -1})
	for broker, opts := range map[string][]kfake.Opt{"no epochs": nil, "no request": {kfake.MaxVersions(lacksRequest)}} {
		for name, c := range map[string]struct {
			newLeader, transactional bool
			ran                      []int64
			warnings                 int
		}{
			"same leader":                   {false, false, []int64{2, 5}, 0},
			"new leader":                    {true, false, offsetsIn(2, 10), 1},
			"new leader, with transactions": {true, true, []int64{2, 5}, 1},
		} {
			t.Run(broker+"/"+name, func(t *testing.T) {
				onFakeTime(t, 1, func(t *testing.T, k *cluster) {
					p := newPuppet(t, holdNone)
					k.produce(keyed(0, 10, 10)...)
					if k.opts = append(k.opts, kgo.DisableFetchSessions()); opts == nil {
						k.answerWithoutEpochs(10)
					}
					if opts != nil { // the records' own epochs show that the log is the same
						c.ran, c.warnings = []int64{2, 5}, 0
					}
					k.leaveHoles(8, 2, 5)
					if c.newLeader {
						must(t, k.MoveTopicPartition(topic, 0, 0))
					}
					cfg := parallel.Config{Handler: p.handle}
					if c.transactional {
						cfg = exactlyOnce(p.handle)
					}
					m := k.start(cfg)
					k.awaitCommit(0, 10)
					must(t, m.stop())
					p.wantRan(0, c.ran...)
					wantIs(t, "warnings", len(m.linesWith("level=WARN")), c.warnings)
				}, opts...)
			})
		}
	}
}

func TestWithoutEpochsAnotherTopicIDMeansTheStartOfTheLog(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		p := newPuppet(t, holdNone)
		k.produce(keyed(0, 10, 10)...)
		metadata := k.leaveHoles(10)
		k.recreateTopic(20)
		k.plantCommit(0, 10, metadata)
		k.answerWithoutEpochs(20)
		m := k.start(parallel.Config{Handler: p.handle}, kgo.DisableFetchSessions())
		k.awaitCommit(0, 20)
		p.wantRan(0, offsetsIn(0, 20)...)
		m.awaitLine("WARN", "nothing shows whether")
	})
}

func TestALookbackCountsFromNowOnABrokerThatCannotFindTheNewestRecord(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		// Kafka 2.8 takes the question for the newest record as one for a time before all records.
		k.ControlKey(kmsg.ListOffsets.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
			k.KeepControl()
			if p := &r.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0]; p.Timestamp == -3 {
				p.Timestamp = 1
			}
			return nil, nil, false
		})
		for i, r := range keyed(0, 10, 10) {
			r.Timestamp = time.Now().Add(time.Duration(i-10) * time.Minute)
			k.produce(r)
		}
		var calls journal
		k.start(parallel.Config{Handler: calls.handler(handleNothing)},
			kgo.ConsumeStartOffset(kgo.LookbackOffset(210*time.Second)))
		k.awaitCommit(0, 10)
		wantSame(t, "offsets that ran", calls.sortedOffsets(), 7, 8, 9)
	}, kfake.MaxVersions(kversion.V2_8_0()))
}
