<EnumerationResults><Blobs><Blob><Name>t/é</Name><Properties/></Blob><Blob><Name>t/</Name></Blob><BlobPrefix><Name>t/files/</Name></BlobPrefix></Blobs><NextMarker/></EnumerationResults>
