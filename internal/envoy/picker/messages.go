package picker

import (
	"slices"

	extproc "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
)

var (
	requestTrailers = &extproc.ProcessingResponse{Response: &extproc.ProcessingResponse_RequestTrailers{RequestTrailers: new(extproc.TrailersResponse)}}
	replyTrailers   = &extproc.ProcessingResponse{Response: &extproc.ProcessingResponse_ResponseTrailers{ResponseTrailers: new(extproc.TrailersResponse)}}
	unchangedPiece  = replyBody(nil)
)

func requestHead(c *extproc.CommonResponse) *extproc.ProcessingResponse {
	return &extproc.ProcessingResponse{Response: &extproc.ProcessingResponse_RequestHeaders{RequestHeaders: &extproc.HeadersResponse{Response: c}}}
}

func requestBody(c *extproc.CommonResponse) *extproc.ProcessingResponse {
	return &extproc.ProcessingResponse{Response: &extproc.ProcessingResponse_RequestBody{RequestBody: &extproc.BodyResponse{Response: c}}}
}

func replyHead(c *extproc.CommonResponse) *extproc.ProcessingResponse {
	return &extproc.ProcessingResponse{Response: &extproc.ProcessingResponse_ResponseHeaders{ResponseHeaders: &extproc.HeadersResponse{Response: c}}}
}

func replyBody(c *extproc.CommonResponse) *extproc.ProcessingResponse {
	return &extproc.ProcessingResponse{Response: &extproc.ProcessingResponse_ResponseBody{ResponseBody: &extproc.BodyResponse{Response: c}}}
}

func replacement(body []byte) *extproc.BodyMutation {
	return &extproc.BodyMutation{Mutation: &extproc.BodyMutation_Body{Body: body}}
}

// handBack cuts a body into one or more pieces for duplex mode.
func handBack(parts [][]byte, ends bool) (pieces []*extproc.CommonResponse) {
	last := new(extproc.StreamedBodyResponse)
	add := func() {
		pieces = append(pieces, &extproc.CommonResponse{BodyMutation: &extproc.BodyMutation{Mutation: &extproc.BodyMutation_StreamedResponse{StreamedResponse: last}}})
	}
	for _, part := range parts {
		for data := range slices.Chunk(part, pieceBytes) {
			last = &extproc.StreamedBodyResponse{Body: data}
			add()
		}
	}
	if last.EndOfStream = ends; len(pieces) == 0 {
		add()
	}
	return pieces
}
