module github.com/headway-gateway/headway

go 1.26.0
