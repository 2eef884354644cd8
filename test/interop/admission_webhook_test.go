//go:build interop

package interop

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

const (
	ourQueue    = optin.QueueLabel + ": default"
	kueuesQueue = optin.KueueQueueLabel + ": default"
	// No node has a GPU, so these pods stay as the webhook left them.
	hungryContainers = "containers: [{name: work, image: mock, resources: {limits: {nvidia.com/gpu: 1}}}]"
)

func hungryPod(name, metadata string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: Pod\nmetadata: {name: %s, %s}\nspec: {%s}", name, metadata, hungryContainers)
}

func hungryJob(name, metadata, spec string) string {
	return fmt.Sprintf("apiVersion: batch/v1\nkind: Job\nmetadata: {name: %s, %s}\nspec: {template: {spec: {restartPolicy: Never, %s}}, %s}", name, metadata, hungryContainers, spec)
}

func hungryWorkload(k scaledKind, name, metadata string) string {
	template := fmt.Sprintf("{metadata: {labels: {app: %s}}, spec: {%s}}", name, hungryContainers)
	spec := fmt.Sprintf("selector: {matchLabels: {app: %s}}, template: %s", name, template)
	if k.kind == "LeaderWorkerSet" {
		spec = fmt.Sprintf("leaderWorkerTemplate: {size: 2, leaderTemplate: %s, workerTemplate: %[1]s}", template)
	}
	return fmt.Sprintf("apiVersion: %s/v1\nkind: %s\nmetadata: {name: %s, %s}\nspec: {%s}", k.group, k.kind, name, metadata, spec)
}

// submit runs kubectl on a manifest, and reads the object that results.
func (n namespace) submit(t *testing.T, manifest string, result any, args ...string) {
	t.Helper()
	output := n.run(t, manifest, "kubectl", append(args, "--namespace", n.name, "--filename", "-", "--output", "json")...)
	must(t, yaml.Unmarshal([]byte(output[strings.Index(output, "{\n"):]), result)) // Warnings come first.
}

func (n namespace) expectRefusal(t *testing.T, manifest, want string) {
	t.Helper()
	if output, err := n.try(manifest, "kubectl", "apply", "--namespace", n.name, "--filename", "-"); err == nil || !strings.Contains(output, want) {
		t.Errorf("got %q, want a refusal with %q, for\n%s", output, want, manifest)
	}
}

// tryWebhook has the API server call it, and stores nothing.
func (n namespace) tryWebhook(ctx context.Context) error {
	pod := &corev1.Pod{}
	if err := yaml.Unmarshal([]byte(hungryPod("trial", "labels: {"+ourQueue+"}")), pod); err != nil {
		return err
	}
	pod, err := n.client.CoreV1().Pods(n.name).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil && !optin.IsGated(&pod.Spec) {
		return errors.New("a labelled pod got no gate")
	}
	return err
}

func testWebhook(t *testing.T, c *cluster) {
	n := c.installAdmitter(t, "webhook", "config: {capacity: {cluster: {webhook: {certificateLifetime: 10s}}}}")
	n.awaitPods(t, controlPods, 2)

	t.Run("while certificates renew and a replica is replaced", func(t *testing.T) {
		defer n.keepCalling(t)()
		first := n.caBundle(t)
		t.Run("pod", func(t *testing.T) { testWebhookOnPods(t, n) })
		t.Run("Job", func(t *testing.T) { testWebhookOnJobs(t, n) })
		for _, k := range scaledKinds {
			t.Run(k.kind, func(t *testing.T) { testWebhookOnWorkloads(t, n, k) })
		}
		t.Run("apply", func(t *testing.T) { testWebhookOnUpdates(t, n) })
		n.kubectl(t, "delete", "pod", n.awaitLeader(t).Name)
		eventually(t, func() error {
			return wanting(!strings.Contains(n.caBundle(t), first[len(first)-200:]), "the first certificates have not expired")
		})
	})
	t.Run("a wiped bundle and a wiped Secret are filled again", func(t *testing.T) {
		for _, wipe := range [][]string{
			{"mutatingwebhookconfigurations/webhook.headway", "--type=json", "--patch", `[{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]`},
			{"secrets/headway-webhook", "--type=json", "--patch", `[{"op":"remove","path":"/data"}]`},
		} {
			before := n.caBundle(t)
			n.kubectl(t, append([]string{"patch"}, wipe...)...)
			eventually(t, func() error {
				now := n.caBundle(t)
				return wanting(now != "" && (now != before || !strings.HasPrefix(wipe[0], "secrets")), "the bundle is %q", now)
			})
			n.awaitWebhook(t)
		}
	})
	t.Run("the role control has few rights", func(t *testing.T) {
		const reads, writes = `^(list|watch) [a-z]+$`, `^(patch (pods|jobs)|delete pods|create (pods/eviction|events)|(create|delete) (podtemplates|provisioningrequests))$`
		for _, right := range n.rightsOf(t, "headway-control", "default") {
			if !regexp.MustCompile(reads+"|"+writes+"|^(get|update) mutatingwebhookconfigurations$").MatchString(right) || strings.HasSuffix(right, " secrets") {
				t.Errorf("in another namespace it may %s", right)
			}
		}
	})
	t.Run("with the gateway down, pods without the label are still created", func(t *testing.T) { testWebhookDown(t, n) })
}

func (n namespace) caBundle(t *testing.T) string {
	configuration, err := n.client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(t.Context(), n.name+".headway", metav1.GetOptions{})
	must(t, err)
	return string(configuration.Webhooks[0].ClientConfig.CABundle)
}

// keepCalling fails the test if any call to the webhook fails before stop.
func (n namespace) keepCalling(t *testing.T) (stop func()) {
	var stopped atomic.Bool
	var calls atomic.Int64
	var callers sync.WaitGroup
	for range 2 {
		callers.Go(func() {
			for ticks := time.Tick(pollInterval); !stopped.Load() && t.Context().Err() == nil; <-ticks {
				if err := n.tryWebhook(t.Context()); err != nil {
					t.Errorf("after %d calls: %v", calls.Load(), err)
					return
				}
				calls.Add(1)
			}
		})
	}
	return func() {
		stopped.Store(true)
		callers.Wait()
		t.Logf("%d calls were answered", calls.Load())
	}
}

func testWebhookOnPods(t *testing.T, n namespace) {
	var pod corev1.Pod
	n.submit(t, hungryPod("copy", "labels: {"+kueuesQueue+"}, annotations: {"+optin.GrantAnnotation+": copied}"), &pod, "create")
	if !optin.IsGated(&pod.Spec) || pod.Labels[optin.QueueLabel] != "default" || pod.Annotations[optin.GrantAnnotation] != "" {
		t.Errorf("the pod has the gates %v, the labels %v and the annotations %v", pod.Spec.SchedulingGates, pod.Labels, pod.Annotations)
	}
	n.expectRefusal(t, strings.Replace(hungryPod("bound", "labels: {"+ourQueue+"}"), "spec: {", "spec: {nodeName: node, ", 1), "nodeName cannot wait in a queue")
	n.expectRefusal(t, hungryPod("bad", "labels: {"+ourQueue+"}, annotations: {kueue.x-k8s.io/pod-group-total-count: many}"), `pod-group-total-count is "many"`)
}

func testWebhookOnJobs(t *testing.T, n namespace) {
	expect := func(labels, spec, queue string) {
		t.Helper()
		var job batchv1.Job
		n.submit(t, hungryJob("train", "labels: {"+labels+"}, annotations: {"+optin.Prefix+"on-failure: restartJob}", spec), &job, "apply")
		if !*job.Spec.Suspend || job.Labels[optin.QueueLabel] != queue || job.Spec.Template.Labels[optin.QueueLabel] != queue {
			t.Errorf("with {%s} and {%s}, suspend is %t, and the labels are %v and %v", labels, spec, *job.Spec.Suspend, job.Labels, job.Spec.Template.Labels)
		}
	}
	expect(kueuesQueue, "", "default")
	expect(kueuesQueue, "suspend: false", "default")
	expect(optin.KueueQueueLabel+": serving", "", "serving")
	expect("", "suspend: true", "")

	n.apply(t, hungryJob("started", "", ""))
	n.expectRefusal(t, hungryJob("started", "labels: {"+ourQueue+"}", ""), "a Job that has started")
}

func testWebhookOnWorkloads(t *testing.T, n namespace, k scaledKind) {
	const topology = "podset-required-topology"
	n.expectRefusal(t, hungryWorkload(k, k.name(), "labels: {"+ourQueue+"}, annotations: {"+optin.Prefix+"on-failure: failJob}"), "on-failure is only for a Job")
	n.apply(t, hungryWorkload(k, k.name(), "labels: {"+kueuesQueue+"}, annotations: {"+optin.KueuePrefix+topology+": kubernetes.io/hostname}"))
	defer n.kubectl(t, "delete", k.name(), k.name(), "--wait=false")
	var pods *corev1.PodList
	eventually(t, func() (err error) {
		pods, err = n.client.CoreV1().Pods(n.name).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + k.name()})
		must(t, err)
		return wanting(len(pods.Items) == map[bool]int{false: 1, true: 2}[k.kind == "LeaderWorkerSet"], "it has %d pods", len(pods.Items))
	})
	for _, pod := range pods.Items {
		if terms, err := optin.ReadTerms(&pod.ObjectMeta); err != nil || terms.Topology != corev1.LabelHostname || !optin.IsGated(&pod.Spec) {
			t.Errorf("%s has the gates %v and the terms %+v: %v", pod.Name, pod.Spec.SchedulingGates, terms, err)
		}
	}
}

func testWebhookOnUpdates(t *testing.T, n namespace) {
	for name, command := range map[string][]string{"client": {"apply"}, "server": {"apply", "--server-side"}, "replace": {"replace"}} {
		first := hungryWorkload(scaledKinds[0], name, "labels: {"+kueuesQueue+"}")
		var d appsv1.Deployment
		n.submit(t, first, &d, map[bool][]string{false: command, true: {"create"}}[name == "replace"]...)
		for _, step := range []struct {
			labels, queue string
			rolls         bool
		}{{kueuesQueue + ", team: a", "default", false}, {optin.KueueQueueLabel + ": serving", "serving", true}, {"", "", true}} {
			before := d.Spec.Template.String()
			d = appsv1.Deployment{}
			n.submit(t, hungryWorkload(scaledKinds[0], name, "labels: {"+step.labels+"}"), &d, command...)
			if d.Labels[optin.QueueLabel] != step.queue || d.Spec.Template.Labels[optin.QueueLabel] != step.queue || (d.Spec.Template.String() != before) != step.rolls {
				t.Errorf("%s with {%s} gave the labels %v and %v", command, step.labels, d.Labels, d.Spec.Template.Labels)
			}
		}
	}
}

func testWebhookDown(t *testing.T, n namespace) {
	n.apply(t, hungryJob("leaving", "labels: {"+ourQueue+"}", ""))
	n.kubectl(t, "scale", "deployment/headway-control", "--replicas=0")
	eventually(t, func() error { return wanting(n.tryWebhook(t.Context()) != nil, "the webhook still answers") })

	n.apply(t, hungryPod("plain", ""), hungryJob("plain", "", ""), hungryWorkload(scaledKinds[0], "plain", ""))
	for _, label := range []string{ourQueue, kueuesQueue} {
		n.expectRefusal(t, hungryPod("labelled", "labels: {"+label+"}"), "failed calling webhook")
	}
	n.kubectl(t, "delete", "job", "leaving", "--cascade=foreground")

	n.kubectl(t, "patch", "deployment/headway-control", "--patch", "spec: {replicas: 1, template: {metadata: {labels: {"+ourQueue+"}}}}")
	n.awaitPods(t, controlPods+","+optin.QueueLabel, 1)
	n.awaitWebhook(t)
}
