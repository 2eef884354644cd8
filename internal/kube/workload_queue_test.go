package kube

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

const ourGate = "schedulingGates: [{name: " + optin.Gate + "}]"

// heldPod is not ready. It has that spec, and our admitter's word if there is one.
func heldPod(owner string, number int, spec, waiting string) string {
	text := ownedPod(owner, number, "False", fmt.Sprintf("annotations: {%s: %q}", optin.WaitingAnnotation, waiting))
	return strings.Replace(text, "status:", "spec: {"+spec+"}, status:", 1)
}

func TestAWorkloadIsPutInItsQueueOnce(t *testing.T) {
	const (
		named    = `"annotations":{"scheduling.volcano.sh/queue-name":"chat"}`
		template = `{"metadata":{` + named + `},"spec":{"schedulerName":"volcano"}}`
	)
	for _, c := range []struct{ admitter, kind, spec, want string }{
		{"headway", deployment, "", `"labels":{"headway-gateway.github.io/queue-name":"chat"}`},
		{"kueue", leaderWorkerSet, "", `"labels":{"kueue.x-k8s.io/queue-name":"chat"}`},
		{"volcano", deployment, "template: {}", `"template":` + template},
		{"volcano", leaderWorkerSet, "leaderWorkerTemplate: {workerTemplate: {}}", `"leaderWorkerTemplate":{"workerTemplate":` + template + "}"},
		{"volcano", leaderWorkerSet, "leaderWorkerTemplate: {leaderTemplate: {}, workerTemplate: {}}", named + `,"generation"`},
	} {
		t.Run(c.admitter+" "+c.kind, func(t *testing.T) {
			s := newServer(t, workloadManifest(c.kind, 0, c.spec))
			d := s.driveInQueue(t, "first", c.kind, bySelector, c.admitter, "chat")
			w := d.Driver.(*driver).workload
			key := w.group() + "/v1/" + w.resource() + "/app/chat"
			s.awaitObject(t, key, c.want)
			if s.awaitCalls(t, key, 3); s.count("patch "+key) != 1 {
				t.Errorf("it was patched %d times", s.count("patch "+key))
			}
		})
	}
}

func TestAWorkloadOutsideItsQueueDoesNotGrow(t *testing.T) {
	s := newServer(t, workloadManifest(deployment, 0))
	s.fail("patch "+deploymentKey, refuse(http.StatusUnprocessableEntity))
	d := s.driveInQueue(t, "first", deployment, bySelector, "kueue", "chat")
	d.awaitSupply(t, "Unknown: ")
	d.Start(true)
	d.awaitSupply(t, "Members:[] Unknown: Blocked:its workload cannot be put in its queue Failing:true Note:Deployment chat cannot be put in the queue chat: ")
	if s.awaitCalls(t, "patch "+deploymentKey, 2); s.count("/scale") > 0 {
		t.Error("the scale was raised")
	}
	s.fail("patch "+deploymentKey, nil)
	d.awaitSupply(t, "Blocked: ")
}

// awaitRefusal looks at what proxies are told.
func (d driven) awaitRefusal(t *testing.T, want bool) {
	t.Helper()
	await(t, fmt.Sprint("a table in which the pool's refusal is ", want), func() (any, bool) {
		from := d.current.Load().Table.Pools[0].RefusedFrom
		return from, (!from.IsZero() && from.Before(time.Now())) == want
	})
}

func TestHeldPodsAreRefusedUnlessRoomIsComing(t *testing.T) {
	s := newServer(t, workloadManifest(deployment, 1))
	d := s.drive(t, "first", deployment, bySelector)
	for _, c := range []struct{ spec, waiting, note, phase string }{
		{ourGate, "coming: nodes are on order", "coming: nodes are on order", "starting"},
		{ourGate, "refused: no quota", "refused: no quota", "refused"},
		{"", "refused: no quota", "", "starting"},
		{"schedulingGates: [{name: kueue.x-k8s.io/admission}]", "", "it has the gate kueue.x-k8s.io/admission", "refused"},
		{"schedulerName: volcano, nodeName: a", "", "", "starting"},
		{"schedulerName: volcano", "", "Volcano has not placed it", "refused"},
	} {
		s.apply(t, heldPod("chat-a", 0, c.spec, c.waiting))
		if c.note != "" {
			c.note = "the pod chat-0 waits: " + c.note
		}
		d.awaitSupply(t, "Note:"+c.note+"}")
		if d.awaitMembers(t, "-0:"+c.phase); (d.Supply().Blocked != "") != (c.phase == "refused") {
			t.Errorf("with {%s} the supply is %+v", c.spec, d.Supply())
		}
	}
	d.awaitRefusal(t, true)
	newborn := strings.Replace(heldPod("chat-a", 1, ourGate, ""), "uid:", fmt.Sprintf("creationTimestamp: %q, uid:", time.Now().Add(time.Minute).Format(time.RFC3339)), 1)
	s.apply(t, newborn)
	d.awaitMembers(t, "-1:starting -0:preparing")
	d.awaitRefusal(t, false)
	s.remove(podKey(1))
	d.awaitMembers(t, "-0:refused")
	d.Stop("chat-0")
	s.awaitObject(t, deploymentKey, `"replicas":0`)
}

func TestWhatFollowsARefusedPodOfAStatefulSetIsRefused(t *testing.T) {
	s := newServer(t, workloadManifest("StatefulSet", 3), ownedPod("chat", 0, "True"), heldPod("chat", 1, ourGate, "refused: no quota"))
	d := s.drive(t, "first", "StatefulSet", bySelector)
	d.awaitMembers(t, "-0:ready! -1:refused! -2:refused")
	d.Stop("chat-2")
	d.expectMembers(t, "-0:ready! -1:refused")
}
