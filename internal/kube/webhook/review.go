package webhook

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headway-gateway/headway/internal/kube/optin"
)

var (
	podTemplate  = []string{"spec", "template"}
	lwsTemplates = [][]string{{"spec", "leaderWorkerTemplate", "leaderTemplate"}, {"spec", "leaderWorkerTemplate", "workerTemplate"}}
	lwsName      = key{"labels", "leaderworkerset.sigs.k8s.io/name"}
)

// A review edits one object. For a new one, old is empty.
type review struct {
	part
	old      part
	warnings []string
}

func answer(request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	response := &admissionv1.AdmissionResponse{UID: request.UID}
	patch, warnings, err := edit(request)
	if err != nil {
		response.Result = &metav1.Status{Code: http.StatusBadRequest, Reason: metav1.StatusReasonBadRequest, Message: strings.ReplaceAll(err.Error(), "\n", "; ")}
		return response
	}
	if response.Allowed, response.Warnings = true, warnings; len(patch) > 0 {
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		response.Patch, _ = json.Marshal(patch) // it holds only plain values
	}
	return response
}

func edit(request *admissionv1.AdmissionRequest) (patch []jsonpatch.Operation, warnings []string, err error) {
	if request.SubResource != "" || request.Operation != admissionv1.Create && request.Operation != admissionv1.Update {
		return nil, nil, nil
	}
	r := &review{}
	if json.Unmarshal(request.Object.Raw, &r.object) != nil || r.object == nil ||
		request.Operation == admissionv1.Update && (json.Unmarshal(request.OldObject.Raw, &r.old.object) != nil || r.old.object == nil) {
		return nil, nil, errors.New("the review lacks its object")
	}
	if !r.isNew() && r.at("metadata")["deletionTimestamp"] != nil || !isLabelled(r.part) && !isLabelled(r.old) {
		return nil, nil, nil
	}
	switch kind := (metav1.GroupKind{Group: request.Kind.Group, Kind: request.Kind.Kind}); kind.String() {
	case "Pod":
		err = r.editPod()
	case "Job.batch":
		err = r.editJob()
	case "Deployment.apps", "StatefulSet.apps":
		if !r.has(lwsName) { // a LeaderWorkerSet hands its labels to its StatefulSets, and minds their templates
			err = r.editWorkload(podTemplate)
		}
	case "LeaderWorkerSet.leaderworkerset.x-k8s.io":
		err = r.editWorkload(lwsTemplates...)
	default:
		r.warn("a queue label does nothing on a %.60s; put it on the pod template", kind.Kind)
	}
	if err != nil {
		return nil, nil, err
	}
	r.warnOfUnreadKeys()
	edited, _ := json.Marshal(r.object) // it came from JSON
	patch, err = jsonpatch.CreatePatch(request.Object.Raw, edited)
	return patch, r.warnings, err
}

func isLabelled(p part) bool { return p.has(queueLabel) || p.has(kueueQueueLabel) }

func (r *review) isNew() bool { return r.old.object == nil }

func (r *review) warn(format string, arguments ...any) {
	r.warnings = append(r.warnings, fmt.Sprintf(format, arguments...))
}

// warnOfUnreadKeys names those of Kueue's that users write, and that do nothing here.
func (r *review) warnOfUnreadKeys() {
	for _, k := range []key{
		{"labels", "max-exec-time-seconds"}, {"labels", "prebuilt-workload-name"},
		{"annotations", "job-min-parallelism"}, {"annotations", "pod-group-fast-admission"}, {"annotations", "elastic-job"},
	} {
		if k.name = optin.KueuePrefix + k.name; r.has(k) && !r.old.has(k) {
			r.warn("%s is not honoured", k.name)
		}
	}
}

func (r *review) editPod() error {
	if !r.isNew() { // a gate cannot be added later
		return nil
	}
	r.copyKueuesLabel()
	forgetAdmission(r.part)
	spec, gate := r.ensure("spec"), map[string]any{"name": optin.Gate}
	if gates, _ := spec["schedulingGates"].([]any); !slices.ContainsFunc(gates, func(g any) bool { return reflect.DeepEqual(g, gate) }) {
		spec["schedulingGates"] = append(gates, gate)
	}
	if r.isControlledBy("Job") { // the Job has the rest of its terms
		return checkUnbound(r.part)
	}
	return checkPods(r.part)
}

func (r *review) editJob() error {
	template := r.within(podTemplate)
	if r.isNew() {
		forgetAdmission(r.part)
		forgetAdmission(template)
	}
	started := !r.isNew() && (r.old.at("spec")["suspend"] != true || r.old.at("status")["startTime"] != nil)
	if !started && !r.old.has(queueLabel) || !r.hasTermsOf(r.old) || !template.hasTermsOf(r.old.within(podTemplate)) {
		if err := r.enrolJob(template, started); err != nil {
			return err
		}
	}
	// Its pods would be gated anyway. But they would crowd the cluster, and its deadline would run while it waits.
	waits := r.isNew() || r.old.at("spec")["suspend"] == true
	if spec := r.ensure("spec"); waits && r.has(queueLabel) && r.get(grant) == "" && spec["suspend"] != true {
		if spec["suspend"] = true; !r.isNew() {
			r.warn("the Job stays suspended until the queue %s lets it in", r.get(queueLabel))
		}
	}
	// Manifests for Kueue say suspend: true, and mean only that the Job is to wait for its turn.
	if spec := r.at("spec"); !waits && spec["suspend"] == true && r.get(grant) != "" && r.get(grant) == r.old.get(grant) && r.appliesSuspend() {
		spec["suspend"] = false
		r.warn("the Job has been let in, and runs on; to pause it, set suspend with kubectl patch")
	}
	return nil
}

// appliesSuspend reports whether suspend was last written along with the whole manifest.
func (r *review) appliesSuspend() bool {
	managers, _ := r.at("metadata")["managedFields"].([]any)
	return slices.ContainsFunc(managers, func(manager any) bool {
		applies := mapAt(manager)["operation"] == "Apply" || r.has(key{"annotations", corev1.LastAppliedConfigAnnotation})
		return applies && mapAt(manager, "fieldsV1", "f:spec", "f:suspend") != nil && mapAt(manager, "fieldsV1", "f:spec", "f:template") != nil
	})
}

// enrolJob takes up a Job's terms, new or changed. Once it has started, the API server lets nothing change its template.
func (r *review) enrolJob(template part, started bool) error {
	r.copyKueuesLabel()
	switch was := r.old.get(queueLabel); {
	case started && (was == "") != (r.get(queueLabel) == ""):
		return errors.New("a Job that has started can neither join a queue nor leave it; create it anew")
	case r.old.get(grant) != "" && r.old.at("spec")["suspend"] != true && was != r.get(queueLabel):
		return fmt.Errorf("the queue %s has let this Job in, so it cannot move to another", was)
	case !r.has(queueLabel):
		template.remove(queueLabel)
		return nil
	case !started:
		template.set(queueLabel, r.get(queueLabel))
	}
	asked, err := optin.ReadTerms(r.meta(), template.meta())
	if asked.OnFailure != nil && template.at("spec")["restartPolicy"] != "Never" {
		err = errors.Join(err, errors.New("on-failure needs restartPolicy: Never, or the kubelet would restart a failed container first"))
	}
	return errors.Join(err, checkUnbound(template))
}

// editWorkload carries the terms to the pod templates. That rolls the pods, so it is done only by an update that
// changes the terms or a template, and only where a template says something else.
func (r *review) editWorkload(paths ...[]string) error {
	changes := func(path []string) bool { return !reflect.DeepEqual(r.at(path...), r.old.at(path...)) }
	if !r.isNew() && r.hasTermsOf(r.old) && !slices.ContainsFunc(paths, changes) {
		return nil
	}
	r.copyKueuesLabel()
	for _, path := range paths {
		template := r.within(path)
		if template.at() == nil {
			continue
		}
		for _, t := range terms {
			r.carry(t, template)
		}
		if r.has(queueLabel) {
			if err := checkPods(template); err != nil {
				return err
			}
		}
	}
	return nil
}

// carry also takes back what it once carried, if the object no longer has it.
func (r *review) carry(t term, template part) {
	switch value := r.read(t); {
	case value != "" && r.has(queueLabel):
		if template.read(t) != value {
			template.set(t.ours, value)
		}
	case template.get(t.ours) == r.old.read(t) && !template.isWritten(t.ours):
		template.remove(t.ours)
	}
}

// copyKueuesLabel has our label follow Kueue's, unless a client wrote ours.
func (r *review) copyKueuesLabel() {
	copied := r.old.has(kueueQueueLabel) && r.get(queueLabel) == r.old.get(kueueQueueLabel) && !r.isWritten(queueLabel)
	switch kueues := r.get(kueueQueueLabel); {
	case !r.has(kueueQueueLabel):
		if copied {
			r.remove(queueLabel)
		}
	case copied || !r.has(queueLabel):
		r.set(queueLabel, kueues)
	case kueues != r.get(queueLabel):
		r.warn("the two queue labels differ, and %s counts", optin.QueueLabel)
	}
}

// forgetAdmission is for a new object that was copied from another.
func forgetAdmission(p part) {
	p.remove(grant)
	p.remove(waiting)
}

// checkPods is for pods that bear all their terms themselves, and for their template.
func checkPods(p part) error {
	meta := p.meta()
	meta.Labels[optin.QueueLabel] = p.read(queue)
	asked, err := optin.ReadTerms(meta)
	if asked.OnFailure != nil {
		err = errors.Join(err, errors.New("on-failure is only for a Job; other pods are restarted by what made them"))
	}
	return errors.Join(err, checkUnbound(p))
}

func checkUnbound(p part) error {
	if node, _ := p.at("spec")["nodeName"].(string); node != "" {
		return errors.New("a pod with nodeName cannot wait in a queue; name the node in a nodeSelector on kubernetes.io/hostname")
	}
	return nil
}
