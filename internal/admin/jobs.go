package admin

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/headway-gateway/headway/internal/jobs"
	"github.com/headway-gateway/headway/internal/openai"
)

const jobsPath = "/api/v1/jobs"

// JobList lists jobs.
type JobList struct {
	Jobs []jobs.Status `json:"jobs"`
}

// JobLog is the end of one member's output.
type JobLog struct {
	Text string `json:"text"`
}

func (a API) jobRoutes() map[string]call {
	const oneJob = jobsPath + "/{id}"
	return map[string]call{
		"GET " + jobsPath:  a.onJobs(func(*http.Request) (any, error) { return JobList{a.Jobs.List()}, nil }),
		"GET " + oneJob:    a.onJobs(func(r *http.Request) (any, error) { return a.Jobs.StatusOf(r.PathValue("id")) }),
		"DELETE " + oneJob: a.onJobs(func(r *http.Request) (any, error) { return a.Jobs.Cancel(r.PathValue("id")) }),
		"POST " + jobsPath: a.onJobs(func(r *http.Request) (any, error) {
			spec, refusal := decode[jobs.Spec](r)
			if refusal != nil {
				return nil, errors.New(refusal.Message)
			}
			return a.Jobs.Submit(spec)
		}),
		"GET " + oneJob + "/logs/{member}": a.onJobs(func(r *http.Request) (any, error) {
			member, err := strconv.Atoi(r.PathValue("member"))
			if err != nil {
				return nil, errors.New("a member is named by its number")
			}
			text, err := a.Jobs.Output(r.PathValue("id"), member)
			return JobLog{text}, err
		}),
	}
}

func (a API) onJobs(do func(*http.Request) (any, error)) call {
	return func(r *http.Request) (any, *openai.Error) {
		if a.Jobs == nil {
			return nil, openai.Errorf(http.StatusForbidden, "jobs_disabled", "This gateway runs no jobs. Set capacity.jobs.enabled, and restart it.")
		}
		switch answer, err := do(r); {
		case errors.Is(err, jobs.ErrNotFound):
			return nil, openai.Errorf(http.StatusNotFound, "job_not_found", "%v", err)
		case errors.Is(err, jobs.ErrStore):
			return nil, openai.Errorf(http.StatusInternalServerError, "job_not_stored", "%v", err)
		case err != nil:
			return nil, openai.Errorf(http.StatusBadRequest, "invalid_job", "%v", err)
		default:
			return answer, nil
		}
	}
}

// SubmitJob returns once the gateway has stored it.
func (c Client) SubmitJob(ctx context.Context, spec jobs.Spec) (jobs.Status, error) {
	return ask[jobs.Status](ctx, c, http.MethodPost, jobsPath, spec)
}

// Jobs lists them.
func (c Client) Jobs(ctx context.Context) (JobList, error) {
	return ask[JobList](ctx, c, http.MethodGet, jobsPath, nil)
}

// Job returns one's status.
func (c Client) Job(ctx context.Context, id string) (jobs.Status, error) {
	return ask[jobs.Status](ctx, c, http.MethodGet, jobsPath+"/"+url.PathEscape(id), nil)
}

// CancelJob does not wait for its processes to end.
func (c Client) CancelJob(ctx context.Context, id string) (jobs.Status, error) {
	return ask[jobs.Status](ctx, c, http.MethodDelete, jobsPath+"/"+url.PathEscape(id), nil)
}

// JobLog returns the end of a member's output.
func (c Client) JobLog(ctx context.Context, id string, member int) (JobLog, error) {
	return ask[JobLog](ctx, c, http.MethodGet, jobsPath+"/"+url.PathEscape(id)+"/logs/"+strconv.Itoa(member), nil)
}
